"""How work is spread: Ray, actor pools, work units and atomic parts. Knows nothing of detection."""
