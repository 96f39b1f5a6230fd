"""What the dashboard and the reports draw: histories, their levels, trends, the heatmap and lists of runs."""
