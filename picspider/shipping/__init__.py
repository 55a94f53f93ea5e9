"""Indexes records in Elasticsearch or OpenSearch."""
