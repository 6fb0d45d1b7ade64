"""Plans `mask`: a model that takes a padded batch, and gives each item its own result."""
