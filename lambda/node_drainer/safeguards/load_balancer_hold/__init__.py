"""Taking a node out of load balancers before it goes, where that does no Service any harm."""
