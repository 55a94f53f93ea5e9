"""Holds the downloader middlewares. A request that is no task's passes through them."""
