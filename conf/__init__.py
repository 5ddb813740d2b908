"""Hydra's config groups. Every default lives here."""
