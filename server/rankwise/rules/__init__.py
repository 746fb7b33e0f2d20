"""Facts to findings: one file and one page per rule, in folders by family."""
