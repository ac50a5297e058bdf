"""Small language models, trained to compare datasets and mixtures."""
