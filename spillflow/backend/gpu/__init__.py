"""The GPU backend, on cuDF. Importing any module in here needs RAPIDS and a GPU."""
