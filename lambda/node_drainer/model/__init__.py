"""What more than one part speaks of: plain data, pure rules, and time. It imports no SDK and no other folder."""
