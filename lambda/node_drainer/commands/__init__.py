"""What the function is asked, by AWS or by a person, and how it answers. It may use every folder."""
