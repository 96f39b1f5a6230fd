"""Integer arithmetic: symbolic sizes, index expressions and the conditions over them."""
