"""Auto Scaling, EC2, load balancers, the table and the logs. It has no policy, and knows nothing of Kubernetes."""
