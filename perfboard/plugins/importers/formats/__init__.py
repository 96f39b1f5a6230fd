"""What the formats share: turning bytes into text and JSON, and text into numbers, units and dates."""
