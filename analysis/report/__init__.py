"""From an attribution to sentences, tables, figures, HTML, JSON and the terminal."""
