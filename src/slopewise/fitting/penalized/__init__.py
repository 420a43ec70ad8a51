"""Ridge, lasso and elastic net, at one alpha or many."""
