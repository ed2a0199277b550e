"""Tools that rewrite models: simplifiers, converters, quantisers and the user's own."""
