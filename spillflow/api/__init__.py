"""The Python API: datasets and workflows, with no pipeline file and no Prefect."""
