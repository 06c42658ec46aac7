"""Every rendering of results: terminal, Markdown, HTML, JUnit and CSV."""
