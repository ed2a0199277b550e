"""Shrink dimensions together with everything that is tied to them."""
