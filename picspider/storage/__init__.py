"""Where files go and how they get there whole. Knows nothing of Scrapy."""
