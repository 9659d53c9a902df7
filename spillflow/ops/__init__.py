"""The operators, under NVTabular's names, and what it takes to write another."""

from spillflow.backend import Column, Frame
from spillflow.engine import Table
from spillflow.engine.state import State
from spillflow.ops.aggregate import Aggregate, Groupby
from spillflow.ops.base import (
    REGISTRY,
    BaseOperator,
    FittedOperator,
    Job,
    Operator,
    SchemaOperator,
    Shape,
    TableOperator,
    find_operator,
    register,
)
from spillflow.ops.by_key import JoinGroupby, TargetEncoding
from spillflow.ops.categorify import Categorify
from spillflow.ops.columns import (
    AddMetadata,
    AddProperties,
    AddTags,
    Cast,
    Derive,
    Drop,
    DropLowCardinality,
    Rename,
    Select,
    TagAsItemFeatures,
    TagAsItemID,
    TagAsUserFeatures,
    TagAsUserID,
)
from spillflow.ops.deduplicate import Deduplicate
from spillflow.ops.describe import DataStats, ValueCount
from spillflow.ops.functions import LambdaOp, Python
from spillflow.ops.graph_algorithms import BFS, ConnectedComponents, Louvain, PageRank
from spillflow.ops.hashing import HashBucket, HashedCross
from spillflow.ops.join import Join, JoinExternal
from spillflow.ops.lag import DifferenceLag
from spillflow.ops.lists import Explode, ListSlice, Split
from spillflow.ops.numeric import Clip, FillMissing, LogOp, Normalize
from spillflow.ops.partitions import map_by_key, map_partitions
from spillflow.ops.ranges import Bucketize, FillMedian, NormalizeMinMax, ReduceDtypeSize
from spillflow.ops.rows import Dropna, Filter, TrainValidSplit
from spillflow.ops.schema import ColumnSchema, get_embedding_sizes
from spillflow.ops.similarity import ColumnSimilarity
from spillflow.ops.sort import Sort
from spillflow.ops.sql import Sql
from spillflow.ops.union import Union

__all__ = [
    "BFS",
    "REGISTRY",
    "AddMetadata",
    "AddProperties",
    "AddTags",
    "Aggregate",
    "BaseOperator",
    "Bucketize",
    "Cast",
    "Categorify",
    "Clip",
    "Column",
    "ColumnSchema",
    "ColumnSimilarity",
    "ConnectedComponents",
    "DataStats",
    "Deduplicate",
    "Derive",
    "DifferenceLag",
    "Drop",
    "DropLowCardinality",
    "Dropna",
    "Explode",
    "FillMedian",
    "FillMissing",
    "Filter",
    "FittedOperator",
    "Frame",
    "Groupby",
    "HashBucket",
    "HashedCross",
    "Job",
    "Join",
    "JoinExternal",
    "JoinGroupby",
    "LambdaOp",
    "ListSlice",
    "LogOp",
    "Louvain",
    "Normalize",
    "NormalizeMinMax",
    "Operator",
    "PageRank",
    "Python",
    "ReduceDtypeSize",
    "Rename",
    "SchemaOperator",
    "Select",
    "Shape",
    "Sort",
    "Split",
    "Sql",
    "State",
    "Table",
    "TableOperator",
    "TagAsItemFeatures",
    "TagAsItemID",
    "TagAsUserFeatures",
    "TagAsUserID",
    "TargetEncoding",
    "TrainValidSplit",
    "Union",
    "ValueCount",
    "find_operator",
    "get_embedding_sizes",
    "map_by_key",
    "map_partitions",
    "register",
]
