"""Getting bytes from sites: the HTTP client, the address guard, proxies and the browser."""
