"""What runs a model's two halves. `contracts` has the seams; each back end is imported only when used."""
