"""The usual names of columns, in the languages of utilities' exports."""

DATE = "date"
EXPORT = "p_export_kw"
"""Exported power, where a meter keeps it apart from imported."""

PHASES = "a", "b", "c", "neutral", "total"

# Patterns are in lower case, without accents, spaces or punctuation.
_VOLTAGE = "(u|v|[uv]rms|[uv]ln|volts?|voltage(ln)?|spannung|tension(simple)?|电压)"
_CURRENT = "(i|irms|amps?|current|curr|strom|stromstarke|courant|intensite|corriente|电流)"
_ID = "(id|no|nr|number|nummer|name|serial|serialno|serialnumber|code)"
_TOTAL = "(total|totale|tot|sum|summe|gesamt|总|合计?)"


def _of_phase(quantity: str, phase: str, obis: int) -> str:
    return f"{quantity}({phase})n?|({phase})n?{quantity}|obis{obis}"


_A, _B, _C = "[ar]|l?1", "[bsy]|l?2", "[ct]|l?3"
_N = "n|nut|neut|neutral|neutre|中性线|零线"
PHASE_NAMES = *(f"({each})n?" for each in (_A, _B, _C)), _N, f"{_TOTAL}?"
"""In the order of PHASES."""
NAMES = {
    "ua": _of_phase(_VOLTAGE, _A, 32),
    "ub": _of_phase(_VOLTAGE, _B, 52),
    "uc": _of_phase(_VOLTAGE, _C, 72),
    "ia": _of_phase(_CURRENT, _A, 31),
    "ib": _of_phase(_CURRENT, _B, 51),
    "ic": _of_phase(_CURRENT, _C, 71),
    "i_neutral": _of_phase(_CURRENT, _N, 91),
    "i_residual": _of_phase(_CURRENT, "res|residual|leakage|leak|differenz|剩余|漏", 0)
    + "|residual",
    "p_kw": f"{_TOTAL}?(p|(active|real)?power|(wirk)?leistung|(puissance|potencia)(activ[ae])?"
    f"|(有功)?功率){_TOTAL}?|obis16",
    "pf": f"{_TOTAL}?(pf|powerfactor|cos(phi|φ)|leistungsfaktor|facteurdepuissance|功率因[数素])"
    f"{_TOTAL}?|obis13",
    EXPORT: "(active)?(power)?export(ed)?(active)?(power)?|pexport|反向有功功率|obis2",
    "start": "(start|begin|from|onset)(time|timestamp|date|datetime)?|开始时间",
    "end": "(end|to|until)(time|timestamp|date|datetime)?|结束时间",
    "label": "class|truth|finding|diagnosis|cause|标签",
    "alert_id": "alert|episode(id)?",
    "code": "(enddevice)?event(code|type|typeid|typecode)|事件(代码|类型)",
    "time": "(created|device|reading|read|event|meter|sample|measurement|local|start)?"
    "(time|timestamp|datetime|dateandtime)(local)?|ts|(datum)?(uhr)?zeit|zeit(stempel|punkt)"
    "|(date(et)?)?heure|horodat(e|age)|(fechay?)?hora"
    "|(数据|采集|记录)?时间|日期时间|时刻|时间戳",
    DATE: "(reading|read|event|local|start)?date|datum|fecha|(数据|采集)?日期",
    "meter_id": f"(meter|zae?hler){_ID}?|mpan|nmi|(n|no|numero|id)?(de|du)?compteur|contador"
    "|电能?表(编?号|地址|资产编?号)?|表号",
    "asset_id": f"(asset|equipment){_ID}?",
    "fault_id": f"(fault|outage|incident){_ID}",
    "nominal_voltage": f"(nominal|rated){_VOLTAGE}|{_VOLTAGE}(nominal|nom)|额定电压",
    "transformer": f"transformer{_ID}",
    "feeder": f"feeder{_ID}",
}
# These count only where no column has a better claim: beside Ua, "Voltage" is an average.
VAGUE_NAMES = {
    "ua": f"{_VOLTAGE}|l1n?|obis12|",
    "ub": "l2n?",
    "uc": "l3n?",
    "ia": f"{_CURRENT}|l1|obis11",
    "ib": "l2",
    "ic": "l3",
    "p_kw": f"{_TOTAL}?|(active)?(power)?import(ed)?(active)?(power)?|pimport|正向有功功率|obis1",
    "time": "start(local)?|(measured|recorded|read)at|epoch|unixtime|von"
    "|interval(start|end)(ing)?(time|datetime)?",
    "meter_id": f"(device|asset|sensor|(service|usage|metering)point|zae?hlpunkt|messlokation)"
    f"{_ID}?|serial(no|number)?|(identifiant)?(prm|pdl)|(设备|用户|计量点)编号",
    "fault_id": "id|eventid",
    "event_id": "id|(fault|command|sample)id",
    "code": "event|type",
}
# The columns of the long form, each with its names from the surest down.
LONG_NAMES = {
    "register": (
        "obis(code|kennzahl)?",
        "(register|channel|parameter|measurand|measurement|metric|quantity|variable|tag|signal)"
        "(name|id|code|type)?|readingtype|kanal|messgrosse|grandeur(physique)?|数据项(名称)?|测点(名称)?",
        "name|type|code|key|field|point|item",
    ),
    "value": (
        "(reading|register|measured|measurement)?value|val|valeur|(mess)?wert|数?值",
        "reading",
    ),
    "unit": ("units?|uom|unitofmeasure|einheit|unite|单位",),
}
ROW_NAMES = {"phase": ("phase|leiter|相别|相位?",), "quality": ("(data)?quality|qualit(at|e)",)}
