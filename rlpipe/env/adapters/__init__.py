"""Adapters between rlpipe's environments and those of other programs."""
