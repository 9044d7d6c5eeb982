"""The plain back end runs a checkpoint through transformers' `generate`. Nothing is cached across turns."""
