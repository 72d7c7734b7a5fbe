"""What users hold. These classes neither compute nor change: they ask analysis/ and render/."""
