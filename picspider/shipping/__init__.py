"""Indexing records in Elasticsearch or OpenSearch."""
