"""Auto Scaling, EC2 and the table. No policy."""
