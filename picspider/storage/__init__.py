"""Decides where files go, and gets them there whole. It knows nothing of Scrapy."""
