"""What several commands share: the calls that they make, and what they then say."""
