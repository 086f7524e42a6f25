"""warmlane's only public Python interface is `warmlane.policy`."""
