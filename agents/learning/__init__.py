"""The learners: labels and samples in, versions of the models out."""
