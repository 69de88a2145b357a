"""Models, texts and servers that the tests share."""
