"""Gets bytes from sites, with the HTTP client, the address guard, proxies and the browser."""
