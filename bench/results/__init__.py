"""The results files, which runs write and which analysis reads."""
