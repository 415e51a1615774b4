"""The messages of profile.proto, and how selfprof stores what they have no field for.

The descriptor is built here, in a private pool: generated code would tie the host to one range
of protobuf versions, and would clash with any other copy of profile.proto in the process.
"""

from typing import Any

from selfprof._model.profile import Kind
from selfprof._support.errors import Error

try:
    from google.protobuf import descriptor_pb2, descriptor_pool
    from google.protobuf.message import DecodeError
    from google.protobuf.message_factory import GetMessageClass
except Exception as error:  # a mismatched installation raises errors of many kinds
    raise Error(
        f"pprof needs the protobuf package: pip install 'protobuf>=4.25' ({error})"
    ) from error

__all__ = [
    "COMMAND_COMMENT",
    "ELAPSED_COMMENT",
    "KIND_MAPPINGS",
    "SYSTEM_COMMENT",
    "DecodeError",
    "Profile",
]

# A frame that belongs to no library gets the mapping of its kind.
KIND_MAPPINGS: dict[Kind, str] = {
    "python": "[selfprof-py]",
    "marker": "[selfprof-marker]",
    "native": "[selfprof-native]",
    "kernel": "[kernel.kallsyms]",
}

# pprof keeps comments that begin with "#" but does not print them.
COMMAND_COMMENT = "#selfprof command="
SYSTEM_COMMENT = "#selfprof system_ns="
ELAPSED_COMMENT = "#selfprof elapsed_ns="  # then "ELAPSED of DURATION"

# Fields are numbered from 1 in this order. "*" marks a repeated one. The string table is
# declared as bytes, since other producers put file names there that are not UTF-8.
_MESSAGES = {
    "Profile": (
        "sample_type:*ValueType sample:*Sample mapping:*Mapping location:*Location "
        "function:*Function string_table:*bytes drop_frames:int64 keep_frames:int64 "
        "time_nanos:int64 duration_nanos:int64 period_type:ValueType period:int64 "
        "comment:*int64 default_sample_type:int64"
    ),
    "ValueType": "type:int64 unit:int64",
    "Sample": "location_id:*uint64 value:*int64 label:*Label",
    "Label": "key:int64 str:int64 num:int64 num_unit:int64",
    "Mapping": (
        "id:uint64 memory_start:uint64 memory_limit:uint64 file_offset:uint64 filename:int64 "
        "build_id:int64 has_functions:bool has_filenames:bool has_line_numbers:bool "
        "has_inline_frames:bool"
    ),
    "Location": "id:uint64 mapping_id:uint64 address:uint64 line:*Line",
    "Line": "function_id:uint64 line:int64",
    "Function": "id:uint64 name:int64 system_name:int64 filename:int64 start_line:int64",
}


def _profile_class() -> Any:
    file = descriptor_pb2.FileDescriptorProto(
        name="profile.proto", package="pprof", syntax="proto3"
    )
    for message_name, fields in _MESSAGES.items():
        message = file.message_type.add(name=message_name)
        for number, declaration in enumerate(fields.split(), 1):
            name, type_name = declaration.replace("*", "").split(":")
            field = message.field.add(name=name, number=number)
            field.label = field.LABEL_REPEATED if "*" in declaration else field.LABEL_OPTIONAL
            if type_name in _MESSAGES:
                field.type, field.type_name = field.TYPE_MESSAGE, f".pprof.{type_name}"
            else:
                field.type = getattr(field, f"TYPE_{type_name.upper()}")
    pool: Any = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(file.SerializeToString())
    return GetMessageClass(pool.FindMessageTypeByName("pprof.Profile"))


Profile = _profile_class()
