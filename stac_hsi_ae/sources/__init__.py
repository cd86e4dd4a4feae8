"""From whatever a user names to Scenes, and the guard that keeps output away from them."""
