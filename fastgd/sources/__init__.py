"""Where rows live. Algorithms see only the passes that `base.Source` names."""
