"""Downloader middlewares. Requests that are no task's, such as robots.txt, pass through."""
