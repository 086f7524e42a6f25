"""`warmlane bench`: loading a daemon over HTTP, and keeping score by the sender's clock."""
