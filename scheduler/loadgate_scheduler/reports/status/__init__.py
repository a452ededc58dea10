"""`loadgate status`: whether the installation works, and who depends on it."""
