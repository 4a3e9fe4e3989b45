"""Tables, pictures and self-contained HTML pages. What users named stays text in all of them."""
