# Click logs for a DLRM-style model. The data is Criteo Labs' Display Advertising Challenge (2014),
# whose terms do not let it be shipped:
#   spillflow run conf/pipelines/clicks.yaml --set source.path=/data/criteo/train.txt
name: clicks
source:
  path: ../../data/criteo/train.txt
  format: tsv
  header: false
  names: [label, I1, I2, I3, I4, I5, I6, I7, I8, I9, I10, I11, I12, I13,
          C1, C2, C3, C4, C5, C6, C7, C8, C9, C10, C11, C12, C13,
          C14, C15, C16, C17, C18, C19, C20, C21, C22, C23, C24, C25, C26]
  dtypes: {label: int8, "I*": int32, "C*": string}

validate:
  expectations:
    - {type: expect_column_values_to_not_be_null, kwargs: {column: label}}
    - {type: expect_column_values_to_be_in_set, kwargs: {column: label, value_set: [0, 1]}}

transform:
  - {op: categorify, columns: ["C*"], dtype: int32}
  - {op: fill_missing, columns: ["I*"], fill_val: 0}
  - {op: clip, columns: ["I*"], min_value: 0}
  - {op: log, columns: ["I*"]}
  - {op: normalize, columns: ["I*"], out_dtype: float32}

export:
  path: ../../out/clicks
