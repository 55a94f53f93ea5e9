"""All that speaks Redis. docs/architecture.md lists the keys; lua/ holds the atomic steps."""
