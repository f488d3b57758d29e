"""Both outside worlds behind one object, and what we tell people through them. It touches no node or pod."""
