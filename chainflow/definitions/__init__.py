"""Turn the text of chain files and settings into frozen, typed objects that know their source positions."""
