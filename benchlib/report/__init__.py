"""Stage 5: tables become sentences, charts and one offline page."""
