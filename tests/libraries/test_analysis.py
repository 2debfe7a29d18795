"""An analysis whose supervisor is killed after every step prints what one uninterrupted CPython does."""

import json
import subprocess

from support.rpc import Server

STEPS = [
    """
import numpy as np, pandas as pd
rng = np.random.default_rng(7)
pd.set_option("display.float_format", "{:.2f}".format)
orders = pd.DataFrame({
    "day": pd.Timestamp("2025-01-01") + pd.to_timedelta(rng.integers(0, 365, 20_000), unit="D"),
    "region": pd.Categorical(rng.choice(["north", "south", "east", "west"], 20_000)),
    "product": rng.integers(0, 12, 20_000),
    "units": rng.integers(1, 9, 20_000),
})
print(orders.dtypes, orders.head(3))
""",
    """
products = pd.DataFrame({"product": range(12), "price": rng.uniform(2, 90, 12).round(2)})
products.loc[[3, 8], "price"] = np.nan
products.to_csv("products.csv", index=False)
print(products.describe())
""",
    """
products = pd.read_csv("products.csv").fillna({"price": products.price.median()})
orders = orders.merge(products, on="product")
orders["revenue"] = orders.units * orders.price
by_region = orders.groupby("region", observed=True)
print(by_region.revenue.sum())
""",
    """
import polars as pl
pl.Config.set_tbl_rows(4); pl.Config.set_float_precision(1)
frame = pl.from_pandas(orders)
print(frame)
""",
    """
tax = 0.2
def with_tax(amount): return amount * (1 + tax)
monthly = (
    frame.lazy().group_by(month=pl.col("day").dt.month())
    .agg((pl.col("revenue") * 100).round().cast(int).sum())
    .with_columns(gross=pl.col("revenue").map_elements(with_tax, return_dtype=pl.Float64)).sort("month")
)
print(monthly.collect())
""",
    """
tax = 0.25
months = monthly.collect()
print(months, by_region.units.max())
""",
    """
import duckdb
db = duckdb.connect()
db.execute("create table sales as select * replace (revenue::decimal(9, 2) as revenue) from orders")
db.register("months", months)
print(db.sql("select count(*), sum(revenue) from sales").fetchall())
""",
    """
db.create_function("with_tax", with_tax, ["double"], "double")
db.execute("create macro share(part, whole) as round(100 * part / whole, 1)")
db.execute("create temp view best as select product, sum(revenue) as total from sales group by all")
ranking = db.sql("from best order by total desc")
print(ranking.limit(3))
""",
    """
db.execute("delete from sales where units = 1")
cursor = db.cursor().execute("select region, sum(units) from sales group by all order by all")
print(cursor.fetchone(), ranking.limit(3).fetchall())
""",
    """
print(cursor.fetchall())
shares = db.sql("select month, share(revenue, sum(revenue) over ()) as share from months order by 1").df()
print(shares.tail(2), db.sql("select round(with_tax(max(total)::double), 2) from best").fetchall())
""",
    """
duckdb.sql("create table targets as select range + 1 as month, 8 + range % 2 as target from range(12)")
duckdb.sql("copy targets to 'targets.parquet'")
print(pl.scan_parquet("targets.parquet").select(pl.col("target").sum()).collect().item())
""",
    """
import plotly.express as px, plotly.io as pio
pio.templates.default = "simple_white"
figure = px.bar(shares, x="month", y="share", title="Share of revenue")
bars = figure.data[0]
print(type(bars.y).__name__, bars.y[:3])
""",
    """
targets = duckdb.sql("from targets order by month").pl()
figure.add_scatter(x=targets["month"], y=targets["target"], name="target")
bars.marker.color = "teal"
print([trace.type for trace in figure.data], figure.data[0].marker.color, bars.y.sum().round(1))
""",
    """
import hashlib
figure.update_layout(yaxis_title="%")
figure.write_html("share.html", include_plotlyjs=False, div_id="share")
print(hashlib.sha256(open("share.html", "rb").read()).hexdigest())
print(px.line(y=[1]).layout.template == figure.layout.template)
""",
    """
import docx
from docx.shared import Pt
report = docx.Document()
report.add_heading("Sales in 2025", 0)
summary = report.add_paragraph("Revenue was ")
amount = summary.add_run("unknown")
print([paragraph.text for paragraph in report.paragraphs])
""",
    """
table = report.add_table(rows=1, cols=2, style="Light Grid Accent 1")
header = table.rows[0].cells
for product, total in ranking.limit(4).fetchall():
    cells = table.add_row().cells
    cells[0].text, cells[1].text = str(product), f"{total:,}"
print(len(table.rows))
""",
    """
header[0].text, header[1].text = "Product", "Revenue"
amount.text, amount.bold = f"{db.sql('select sum(revenue) from sales').fetchall()[0][0]:,}", True
report.styles["Normal"].font.size = Pt(10)
print(summary.text, [cell.text for cell in report.tables[0].rows[0].cells])
""",
    """
sample = orders.sample(3, random_state=rng)
for row in sample.itertuples():
    report.add_paragraph(f"{row.day:%d %b}: {row.units} in the {row.region}", style="List Bullet")
summary.insert_paragraph_before(figure.layout.title.text)
print(sample)
""",
    """
report.save("report.docx")
saved = docx.Document("report.docx")
print([paragraph.text for paragraph in saved.paragraphs])
print([cell.text for cell in saved.tables[0].columns[1].cells])
""",
    """
import os, zipfile
with zipfile.ZipFile("report.docx") as archive:
    print({name: hashlib.sha256(archive.read(name)).hexdigest()[:8] for name in archive.namelist()})
print(sorted(os.listdir()), rng.integers(1000), db.sql("show tables").fetchall(), months.tail(1))
""",
]

UNINTERRUPTED = """
import contextlib, io, json, sys
printed, namespace = [], {"__name__": "__main__"}
for step in json.load(sys.stdin):
    with contextlib.redirect_stdout(io.StringIO()) as output:
        exec(step, namespace)
    printed.append(output.getvalue())
print(json.dumps(printed))
"""


def uninterrupted(python, folder):
    folder.mkdir()
    command = [python, "-c", UNINTERRUPTED]
    return json.loads(subprocess.check_output(command, input=json.dumps(STEPS), cwd=folder, text=True))


def test_an_analysis_survives_a_kill_after_every_step(options, venv, tmp_path):
    for step, printed in zip(STEPS, uninterrupted(f"{venv}/bin/python", tmp_path / "plain"), strict=True):
        with Server(tmp_path / "store", *options) as server:
            opened = server.call("open", session="analysis")
            result = server.call("run", session="analysis", code=step)
            server.process.kill()
        assert (result["error"], result["state"], result["stdout"]) == (None, "saved", printed), step
        assert opened["lost"] + opened["warnings"] + result["lost"] + result["warnings"] == [], step
