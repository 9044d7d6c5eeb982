"""What the pages and the API share: authentication, limits, error responses and templates."""
