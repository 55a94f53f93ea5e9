"""A client of the gateway, for other programs. It does not import Scrapy."""
