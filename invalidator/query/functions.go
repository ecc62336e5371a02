package query

import (
	"strings"

	"github.com/pingcap/tidb/pkg/parser/ast"
)

// The built-in functions of MySQL and MariaDB, as the parser names them. It has nodes of their own for aggregates,
// window functions and casts. Any other name may be that of a stored function.
var (
	timeFunctions = strings.Fields(`curdate current_date current_time current_timestamp curtime localtime localtimestamp
		now sysdate utc_date utc_time utc_timestamp`)
	randomFunctions   = strings.Fields(`rand random_bytes sys_guid uuid uuid_short uuid_v4 uuid_v7`)
	sequenceFunctions = strings.Fields(`lastval nextval setval`)
	sessionFunctions  = strings.Fields(`benchmark connection_id current_role current_user get_lock is_free_lock is_used_lock
		last_insert_id load_file release_all_locks release_lock row_count rownum session_user sleep system_user user`)

	// pureFunctions depend only on their arguments and on settings.
	pureFunctions = append(strings.Fields(`
		any_value coalesce database greatest grouping if ifnull interval isnull least name_const nullif nvl nvl2 schema version

		abs acos asin atan atan2 bit_count ceil ceiling conv cos cot crc32 crc32c degrees exp floor ln log log10 log2 mod pi
		pow power radians round sign sin sqrt tan truncate

		ascii bin bit_length char_length character_length charset chr coercibility collation concat concat_ws convert elt
		export_set extractvalue field find_in_set format from_base64 hex instr lcase left length lengthb locate lower lpad
		ltrim make_set mid natural_sort_key oct octet_length ord position quote regexp_instr regexp_like regexp_replace
		regexp_substr repeat replace reverse right rpad rtrim sformat soundex space strcmp substr substring substring_index
		to_base64 to_char trim ucase unhex updatexml upper weight_string

		add_months adddate addtime convert_tz date date_add date_format date_sub datediff day dayname dayofmonth dayofweek
		dayofyear extract from_days from_unixtime get_format hour last_day makedate maketime microsecond minute month
		monthname period_add period_diff quarter sec_to_time second str_to_date subdate subtime time time_format time_to_sec
		timediff timestamp timestampadd timestampdiff to_days to_seconds unix_timestamp week weekday weekofyear year yearweek

		aes_decrypt aes_encrypt bin_to_uuid compress inet6_aton inet6_ntoa inet_aton inet_ntoa is_ipv4 is_ipv4_compat
		is_ipv4_mapped is_ipv6 is_uuid md5 sha sha1 sha2 uncompress uncompressed_length uuid_to_bin

		json_array json_array_append json_array_insert json_compact json_contains json_contains_path json_depth json_detailed
		json_equals json_exists json_extract json_insert json_keys json_length json_loose json_merge json_merge_patch
		json_merge_preserve json_normalize json_object json_overlaps json_pretty json_query json_quote json_remove
		json_replace json_schema_valid json_search json_set json_type json_unquote json_valid json_value
		json_schema_validation_report

		linestring mbrcontains mbrcoveredby mbrcovers mbrdisjoint mbrequals mbrintersects mbroverlaps mbrtouches mbrwithin
		point polygon st_area st_asbinary st_asgeojson st_astext st_aswkb st_aswkt st_buffer st_centroid st_contains
		st_crosses st_disjoint st_distance st_distance_sphere st_envelope st_equals st_geohash st_geometryfromtext
		st_geomfromgeojson st_geomfromtext st_geomfromwkb st_intersection st_intersects st_latitude st_length st_longitude
		st_makeenvelope st_overlaps st_pointfromtext st_srid st_touches st_transform st_union st_within st_x st_y
		geomcollection geometrycollection multilinestring multipoint multipolygon st_buffer_strategy st_convexhull
		st_difference st_dimension st_endpoint st_exteriorring st_frechetdistance st_geomcollfromtext st_geomcollfromwkb
		st_geometryn st_geometrytype st_hausdorffdistance st_interiorringn st_isclosed st_isempty st_issimple st_isvalid
		st_latfromgeohash st_linefromtext st_linefromwkb st_lineinterpolatepoint st_lineinterpolatepoints st_longfromgeohash
		st_mlinefromtext st_mlinefromwkb st_mpointfromtext st_mpointfromwkb st_mpolyfromtext st_mpolyfromwkb
		st_numgeometries st_numinteriorrings st_numpoints st_pointatdistance st_pointfromgeohash st_pointfromwkb st_pointn
		st_polyfromtext st_polyfromwkb st_polygonfromtext st_simplify st_startpoint st_swapxy st_symdifference st_validate`),
		ast.CharFunc, ast.InsertFunc, ast.JSONMemberOf, ast.DateLiteral, ast.TimeLiteral, ast.TimestampLiteral)
)
