# Features for a recommender, in a training and a validation folder. The data is MovieLens
# (ml-latest-small or larger) from GroupLens, University of Minnesota, and may not be shipped:
#   spillflow run conf/pipelines/movielens.yaml --set source.path=/data/ml/ratings.csv \
#     --set sources.movies.path=/data/ml/movies.csv
name: movielens
source:
  path: ../../data/movielens/ratings.csv
sources:
  movies: {path: ../../data/movielens/movies.csv}

validate:
  expectations:
    - type: expect_column_values_to_be_between
      kwargs: {column: rating, min_value: 0.5, max_value: 5}

transform:
  - {op: join, source: movies, on: movieId, select: [genres]}
  - {op: split, columns: [genres], separator: "|"}
  - {op: derive, expressions: {liked: "(rating >= 4)::tinyint"}}
  # What follows is fitted on the training rows only.
  - {op: train_valid_split, valid_fraction: 0.2, seed: 1}
  - {op: target_encoding, columns: [userId, movieId], target: liked, kfold: 5}
  - {op: categorify, columns: [userId, movieId, genres], dtype: int32}

export:
  path: ../../out/movielens
  partition_by: [split]
