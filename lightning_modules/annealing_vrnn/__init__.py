"""Wang and Zhao, "Using VRNN based on KL cost annealing for video anomaly prediction".

The available copy of the paper has no digits, so the equation numbers in this package count its equations in order.
"""
