var Te=class extends Error{},xe=e=>e instanceof Error?e.message:String(e),Pe={live:1,list:2,resting:3,unseen:10,failing:5},dt=10,te=class{constructor(t,n,o=!1){this.connection=t;this.address=n;this.pushed=o;this.refresh()}connection;address;pushed;parts={};mark="";pace="loading";problem="";missing=!1;listeners=new Set;cursor="";narrowing={};timer;round=0;seen=!0;ended=!1;get reachable(){return!this.
problem&&this.connection.reachable}get polling(){return!this.pushed||Object.keys(this.narrowing).length>0}narrow(t){this.narrowing={...this.narrowing,...t},this.refresh()}setSeen(t){let n=t&&!this.seen;this.seen=t,n&&this.pace!=="over"&&this.refresh()}refresh(){this.polling&&!this.ended&&this.poll(++this.round)}take({names:t,parts:n,cursor:o,mark:a,pace:r}){let i=this.parts,c=t.filter(m=>m in n||m in
i).map(m=>[m,m in n?JSON.parse(n[m]):i[m]]);this.parts=Object.fromEntries(c),[this.cursor,this.mark,this.pace,this.problem]=[o,a,r,""],this.tell(Object.keys(n))}fail(t){this.problem=t,this.tell([])}dispose(){this.ended=!0,this.round++,clearTimeout(this.timer),this.listeners.clear()}tell(t){for(let n of[...this.listeners])n(t)}async poll(t){clearTimeout(this.timer);let[n,o]=[performance.now(),this.
pace==="loading"],a={...this.address.query,...this.narrowing,cursor:this.cursor},r=await this.connection.ask("GET",this.address.path,a).catch(l=>l);if(t!==this.round)return;let i=Pe.failing;if(r instanceof Error){if(this.missing=r instanceof Te,this.fail(r.message),this.missing)return}else{if(this.take(r),r.pace==="over")return;let l=o?0:Math.min(dt*(performance.now()-n)/1e3,Pe.unseen),c=r.pace===
"live"&&this.address.path==="jobs"?"list":r.pace;i=c==="loading"?0:Math.max(Pe[this.seen?c:"unseen"],l)}t===this.round&&(this.timer=window.setTimeout(()=>this.refresh(),i*1e3))}};var q=class{constructor(t,n){this.watch=t;this.redraw=n}watch;redraw;pending=new Set;failure="";doing(t,n){return this.pending.has(`${t} ${n}`)}async ask(t,n){if(!this.doing(t,n)){this.pending.add(`${t} ${n}`);try{return await this.attempt(this.watch.connection.ask(t,n))}finally{this.pending.delete(`${t} ${n}`),this.redraw(),this.watch.refresh()}}}async attempt(t){this.failure="",this.redraw();try{
return await t}catch(n){this.failure=xe(n),this.redraw();return}}notices(t=""){return[this.watch.problem&&`This view is not live. ${this.watch.problem} ${t}`,this.failure].filter(Boolean).map(o=>({kind:"warning",text:o}))}};function Oe(e,t,n){for(let[o,a]of Object.entries(t))typeof a=="function"?e.addEventListener(o.slice(2),a):a!=null&&a!==!1&&e.setAttribute(o,a===!0?"":String(a));return H(e,n)}var s=(e,t={},...n)=>Oe(document.createElement(e),t,n),A=(e,t={},...n)=>Oe(document.createElementNS("http://www.w3.org/2000/svg",e),t,n);function Ae(e){return Array.isArray(e)?e.flatMap(Ae):typeof e=="number"?[String(e)]:e?[e]:
[]}function H(e,...t){return e.replaceChildren(...Ae(t)),e}function z(e,t){let n=new Set(t);for(let a of[...e.children])n.has(a)||a.remove();let o=e.firstElementChild;for(let a of t)a===o?o=o.nextElementSibling:e.insertBefore(a,o)}function I(){let e=new Map;return(t,n,o)=>{let a=e;return e=new Map(t.map(r=>[n(r),a.get(n(r))??o(r)])),[...e.values()]}}function J(e,t){let n;return(...o)=>{let a=JSON.
stringify(o);a!==n&&H(e,t(...o)),n=a}}function C(e,t){e.textContent!==t&&(e.textContent=t)}function Y(e,t){C(e,e.title=t)}var Q=e=>e.toLocaleString("en"),de=(e,t)=>`${Q(e)} ${t}${e===1?"":"s"}`,_=(...e)=>e.filter(Boolean).join(" \xB7 ");function ve(e,t){return e.addEventListener("keydown",n=>{let o=[...e.children].filter(c=>!c.hidden),a=o.indexOf(n.target),r=o.filter(c=>c.offsetTop===o[0].offsetTop).
length,i={ArrowLeft:-1,ArrowRight:1,ArrowUp:-r,ArrowDown:r,Home:-a,End:o.length-1-a};if(a<0||!(n.key in i))return;n.preventDefault();let l=o[a+i[n.key]];if(l){for(let c of o)c.tabIndex=c===l?0:-1;l.focus(),t?.(l)}}),e}var pt={running:"M4 2.8v6.4l5.2-3.2z",done:"M2.5 6.3l2.4 2.4 4.6-5.2",failed:"M3 3l6 6M9 3l-6 6",stopped:"M3.5 3.5h5v5h-5z",waiting:"M6 1.8a4.2 4.2 0 1 0 .01 0M6 4v2.2l1.4 1",warning:"M6 1.6l4.8 8.6h-9.6zM6 5v2.2M6 8.7v.01",note:"M6 1.2a4.8 4.8 0 1 0 .01 0M6 5.6v2.8M6 3.7v.01",retry:"M10 6a4 4 0 1 1-1.3-3M9.4 1v2.4h-2.4"},ut={running:"running",busy:"running",succeeded:"done",done:"done",failed:"fa\
iled",cancelled:"stopped",stopped:"stopped",deleted:"stopped",unknown:"stopped"},Re=400,F=e=>ut[e]??"waiting",pe=e=>e.charAt(0).toUpperCase()+e.slice(1),ne=e=>A("svg",{class:`icon ${e}-icon`,viewBox:"0 0 12 12","aria-hidden":"true"},A("path",{d:pt[e]})),oe=e=>s("span",{class:`badge ${F(e)}`},ne(F(e)),pe(e));function se({kind:e,text:t},...n){return s("div",{class:`notice ${e==="note"?"stopped":"wai\
ting"}`,"data-kind":e},ne(e==="stall"?"warning":e),s("span",{},t),n)}function re(e,t,n=!1){let o=s("button",{"aria-pressed":String(n),onclick:()=>a.press(!a.pressed)},e),a={element:o,pressed:n,press(r){a.pressed=r,o.setAttribute("aria-pressed",String(r)),t(r)}};return a}function X(e,t){let n=s("button",{class:"danger"},e),o=null,a=r=>{o=r,n.classList.toggle("armed",r!==null),n.textContent=r===null?
e:`Confirm ${e.toLowerCase()}`};return n.addEventListener("click",r=>{o===null?(a(r.timeStamp),n.focus()):r.timeStamp-o>Re&&r.detail<2&&(a(null),t())}),n.addEventListener("blur",()=>setTimeout(()=>n.matches(":focus")||a(null),Re)),n.addEventListener("keydown",r=>{r.repeat&&r.preventDefault(),r.key==="Escape"&&a(null)}),n}var ae=({colour:e,dash:t})=>A("svg",{class:"swatch",viewBox:"0 0 22 8","aria-\
hidden":"true"},A("path",{d:"M0 4h22",stroke:e,"stroke-dasharray":t||null}));function Ee(e,t){let n=r=>s("tr",{},r),o=e&&n(e.map(r=>s("th",{scope:"col"},r))),a=t.map(r=>n(r.map(i=>s("td",{},i))));return s("table",{},o&&s("thead",{},o),s("tbody",{},a))}function ie(e,t=4){if(e===0)return"0";let n=Math.abs(e);return n>=1e6||n<.001?Number(e.toPrecision(t)).toExponential().replace("e+","e"):String(Number(e.toPrecision(Math.max(t,Math.ceil(Math.log10(n))))))}function He(e){let[t,n]=Math.abs(e)>=1e6?[1e6,"M"]:Math.abs(e)>=1e4?[1e3,"k"]:[1,""];return`${Number((e/t).toPrecision(12))}${n}`}function Ve(e,t){let[n,o]=[0,0];return e.points.map(a=>{let[r,i,l,
c,m,y,x=""]=a.length===2?[a[0],a[0],a[1],a[1],a[1],0,""]:a;return l!==null&&([n,o]=[n*t+l,o*t+1]),{first:r,last:i,step:(r+i)/2,mean:l,value:l===null?null:n/o,low:c,high:m,bad:y,badKind:x}})}function ze(e,t,n,o){let a=Math.max((t-e)/n,o),r=10**Math.floor(Math.log10(a)),i=r*([1,2,5,10].find(m=>r*m>=a*.9)??20),l=Math.ceil(e/i),c=Math.min(Math.floor(t/i)-l+1,30);return Array.from({length:c},(m,y)=>(l+
y)*i)}function ft(e,t,n){if(t/e<6)return ze(e,t,n,0);let[o,a]=[Math.floor(Math.log10(e)),Math.ceil(Math.log10(t))],r=Math.log10(t/e),i=r*3<=n+1?[1,2,5]:r*2<=n+1?[1,3]:[1],l=[];for(let c=o;c<=a;c+=Math.ceil(r/(n+1)))l.push(...i.map(m=>m*10**c));return l.filter(c=>c>=e&&c<=t)}function ue(e,t,n,{count:o=5,log:a=!1,whole:r=!1,padding:i=0}){let[l,c]=a?[Math.log10,h=>10**h]:[Number,Number],m=l(e.reduce(
(h,v)=>Math.min(h,v),e[0]??1)),y=l(e.reduce((h,v)=>Math.max(h,v),e[0]??1)),b=y-m<=Math.abs(y)*1e-12?r||!m?1:Math.abs(m)/10:(y-m)*i;[m,y]=[m-b,y+b];let u=h=>Math.round(10*(t+(l(h)-m)/(y-m)*(n-t)))/10;return u.ticks=a?ft(c(m),c(y),o):ze(m,y,o,r?1:0),u}var De=176,[ke,ee]=[8,De-22],Le=12;function mt(e,t){let n=[[]];for(let o of e)t(o.value)?n[n.length-1].push(o):n[n.length-1].length&&n.push([]);return n.filter(o=>o.length)}function ht({colour:e,dash:t,points:n},o,a,r){let i=x=>r(x)?a(x):ee,l=(x,b)=>x.map(u=>`${o(u.step)} ${i(b(u))}`).join("L"),c=mt(n,r),m=c.map(x=>`M${l(x,b=>b.high)}L${l([...x].reverse(),b=>b.low)}Z`),y=n.length<=24?c.flat():c.filter(
x=>x.length===1).flat();return[A("path",{class:"band",d:m.join(""),fill:e,stroke:e}),A("path",{class:"line",d:c.map(x=>`M${l(x,b=>b.value)}`).join(""),stroke:e,"stroke-dasharray":t||null}),y.map(x=>A("circle",{cx:o(x.step),cy:i(x.value),r:2.3,fill:e}))]}function gt(e,t,n){let o=e.filter(l=>l.bad).sort((l,c)=>l.step-c.step),a=[...new Set(o.map(l=>Math.round(t(l.step))))];if(!a.length)return[];let r=Math.
min(...a),i=r>n-36;return[A("path",{class:"bad",d:a.map(l=>`M${l} ${ke}V${ee}`).join("")}),A("text",{class:"bad-label",x:r+(i?-5:5),y:ke+10,"text-anchor":i?"end":"start"},o[0].badKind)]}function bt({line:e,point:t},n,o){let a=!o&&t.low!==t.high&&`${ie(t.low??0)} to ${ie(t.high??0)}`,r=[n&&t.mean!==null&&`raw ${ie(t.mean)}`,a,t.bad>+(t.value===null)&&`${t.bad} \xD7 ${t.badKind}`];return s("div",{},
ae(e),o&&s("span",{},e.label),s("b",{},t.value===null?t.badKind:ie(t.value,5)),s("span",{class:"faint"},r.filter(Boolean).join(", ")))}function Ie(){let e=[],t=null,[n,o,a,r]=[0,0,ue([],0,1,{}),ue([],0,1,{})],[i,l,c]=[s("b"),s("span",{class:"last"}),s("span",{class:"faint"})],m=re("log",()=>E()),[y,x]=[A("g"),A("g")],b=s("div",{class:"tip",role:"status",hidden:!0}),u=A("svg",{height:De,tabindex:0,
role:"img"},y,x),h=s("figure",{class:"chart"},s("figcaption",{},i,l,c,m.element),u,b),v=g=>g!==null&&(!m.pressed||g>0);function E(){if(!o)return;let g=e.flatMap(d=>d.points),k=g.flatMap(d=>[d.low,d.high,d.value]).filter(v);r=ue(k,ee,ke,{count:5,log:m.pressed,padding:.05});let $=r.ticks.map(d=>ie(d,7)),[p,f]=[Math.max(4,...$.map(d=>d.length))*6.2+8,o-12],P=g.flatMap(d=>[d.first,d.last]);a=ue(P,p,f,
{count:Math.max((f-p)/70,2),whole:!0}),H(y,A("path",{class:"grid",d:r.ticks.map(d=>`M${p} ${Math.round(r(d))+.5}H${f}`).join("")}),A("path",{class:"axis",d:`M${p} ${ee+.5}H${f}${a.ticks.map(d=>`M${a(d)} ${ee}v4`).join("")}`}),r.ticks.map((d,T)=>A("text",{class:"y",x:p-6,y:r(d)+3.5},$[T])),a.ticks.map(d=>A("text",{class:"x",x:a(d),y:ee+16},He(d))),gt(g,a,f),e.map(d=>ht(d,a,r,v)));let N=m.pressed&&g.
some(d=>d.low!==null&&d.low<=0);C(c,N?"values \u2264 0 are left out":""),w(t)}let O=(g,k)=>g.reduce(($,p)=>Math.abs(a(p.step)-k)<Math.abs(a($.step)-k)?p:$);function w(g){t=g;let k=e.filter(M=>M.points.length);if(b.hidden=g===null||!k.length,g===null||b.hidden){H(x);return}let $=k.map(M=>({line:M,point:O(M.points,g)})),p=O($.map(M=>M.point),g),f=a(p.step),P=$.filter(({line:M})=>M.points[0].first<=p.
last&&M.points[M.points.length-1].last>=p.first);P.sort((M,j)=>(j.point.value??1/0)-(M.point.value??1/0));let N=P.filter(M=>v(M.point.value));H(x,A("path",{class:"axis",d:`M${f} ${ke}V${ee}`}),N.map(({line:M,point:j})=>A("circle",{class:"dot",cx:a(j.step),cy:r(j.value??0),r:4,fill:M.colour})));let d=p.first===p.last?`step ${p.first}`:`steps ${p.first} to ${p.last}`;H(b,s("div",{class:"faint"},d),P.
slice(0,Le).map(M=>bt(M,n>0,e.length>1)),P.length>Le&&s("div",{class:"faint"},`and ${P.length-Le} more`));let T=f>o/2?f-12-b.offsetWidth:f+12;b.style.left=`${Math.max(0,Math.min(T,o-b.offsetWidth))}px`}return u.addEventListener("pointermove",g=>w(g.clientX-u.getBoundingClientRect().left)),u.addEventListener("pointerleave",()=>w(null)),u.addEventListener("blur",()=>w(null)),u.addEventListener("keyd\
own",g=>{let k=[...new Set(e.flatMap(f=>f.points.map(P=>a(P.step))))].sort((f,P)=>f-P),p={ArrowLeft:k.findLast(f=>f<(t??1/0))??k[0],ArrowRight:k.find(f=>f>(t??-1/0))??k.at(-1),Home:k[0],End:k.at(-1),Escape:null}[g.key];p!==void 0&&(g.preventDefault(),w(p))}),new ResizeObserver(([g])=>{!g.contentRect.width||g.contentRect.width===o||(o=g.contentRect.width,E())}).observe(h),{element:h,update(g,k,$){n=
$,e=k.map(p=>({...p,points:Ve(p,n)})),Y(i,g.name),C(l,g.last),h.dataset.metric=g.name,m.element.setAttribute("aria-label",`Log scale for ${g.name}`),u.setAttribute("aria-label",`${g.name} by step. The arrow keys read its values.`),E()}}}function ye(e=()=>!0){let t=[],n=I(),o=s("input",{type:"range",min:0,max:.98,step:.02,value:0,oninput:()=>y()}),a=s("span",{class:"amount"}),r=re("Ranks apart",()=>y()),[i,l]=[s("div",{class:"legend"}),s("div",{class:"charts"})],c=s("div",{class:"bar"},s("h4",{},"Metrics"),s("label",{},"Smoothing",o,a),r.element),m=s("section",{hidden:!0},c,i,l);function y(){m.hidden=!t.length,r.element.hidden=!t.
some(h=>h.apart.length),C(a,o.valueAsNumber.toFixed(2));let x=h=>r.pressed&&h.apart.length>0,u=n(t,h=>`${t.filter(v=>v.name===h.name).indexOf(h)} ${h.name}`,Ie);t.forEach((h,v)=>u[v].update(h,(x(h)?h.apart:h.lines).filter(e),o.valueAsNumber)),z(l,u.map(h=>h.element)),H(i,wt(t.filter(x)))}return{element:m,draw:y,update(x){t=x,y()}}}function wt(e){let t=new Map;for(let n of e){let o=n.apart.map(a=>a.
label).join();t.set(o,[...t.get(o)??[],n])}return[...t.values()].map(n=>{let{apart:o,ranks:a=0}=n[0];return s("div",{},t.size>1&&s("b",{},n.map(r=>r.name).join(", ")),o.length<a&&s("span",{class:"faint"},`The ${o.length} most unusual of ${a} ranks:`),o.map(r=>s("span",{},ae(r),r.label)))})}var We=/\x1b\[([0-?]*)[ -/]*([@-~])|\x1b\][^\x07\x1b]*(?:\x07|\x1b\\)|[\x00-\x08\x0b-\x1f]/g,Je=["#6e7681","#e5484d","#1fa463","#c79212","#3b82f6","#b45fe0","#14a8c4","#9aa0a8"],_e=e=>e.replace(We,"");function xt(e){return e<16?Je[e%8]:e>231?`rgb(${Array(3).fill(8+(e-232)*10).join()})`:`rgb(${[36,6,1].map(n=>Math.floor((e-16)/n)%6).map(n=>n?55+n*40:0).join()})`}function vt(e,t){let n=t.split(/[;:]/).
map(Number);for(;n.length;){let o=n.shift()??0,a=Math.floor(o/10)%6===3?"color":"background";o===0?e={}:o===1?e.fontWeight="bold":o===2?e.opacity="0.7":o===3?e.fontStyle="italic":o===4?e.textDecoration="underline":o===22?e.fontWeight=e.opacity="":o===23?e.fontStyle="":o===24?e.textDecoration="":o===39||o===49?e[a]="":o===38||o===48?e[a]=n.shift()===5?xt(n.shift()??0):`rgb(${n.splice(0,3).join()})`:
/^([349]|10)[0-7]$/.test(String(o))&&(e[a]=Je[o%10])}return e}function kt(e,t){let n=e.toLowerCase();if(!t||n.length!==e.length)return[e];let o=[],a=0;for(let r;(r=n.indexOf(t,a))>=0;a=r+t.length)o.push(e.slice(a,r),s("mark",{},e.slice(r,r+t.length)));return[...o,e.slice(a)]}function Me(e,t=""){let n=[],o={},a=0,r=i=>{if(!i)return;let l=s("span",{},kt(i,t));Object.assign(l.style,o),n.push(l)};for(let i of e.
matchAll(We))r(e.slice(a,i.index)),i[2]==="m"&&(o=vt(o,i[1])),a=i.index+i[0].length;return r(e.slice(a)),n}var yt=64,U=e=>e&&s("pre",{tabindex:0},Me(e)),fe=e=>s("p",{class:"faint"},e);function Fe([e,...t],n,o){let a=({attempt:l,consequence:c,headline:m})=>[n&&s("span",{class:"tag"},`Attempt ${l}`),c&&s("span",{class:"tag"},"Consequence"),m],r=l=>l.traceback?s("details",{},s("summary",{},a(l)),U(l.traceback)):s("p",{},a(l)),i=o?e.traceback&&s("details",{},s("summary",{},"Traceback"),U(e.traceback)):U(e.
traceback);return[s("div",{class:"cause failed"},a(e)),i,t.map(r)]}function Ge(e,t){let n=({title:o,text:a,when:r},i)=>s("details",{open:i<3},s("summary",{},s("b",{},o),s("span",{class:"faint"},` \xB7 ${r}`)),U(a));return[t&&fe("Asking every rank where it is\u2026"),e.map(n)]}function Be(e,t){if(t||!e)return fe(t?"Measuring, for a few seconds\u2026":"There is no profile.");let n=Object.entries(e.ranks).
slice(0,yt),o=[...new Set(n.flatMap(([,i])=>Object.keys(i)))],a=(i=0)=>s("span",{class:"share",style:`--share: ${i*100}%`},`${Math.round(i*100)}%`),r=n.map(([i,l])=>[i,...o.map(c=>a(l[c]))]);return[s("p",{},e.verdict),Ee(["Rank",...o.map(pe)],r),fe(`The traces are in ${e.folder}`)]}var Ke=e=>e?U(e):fe(e===void 0?"Loading\u2026":"No source is on record for this job.");function Ue({settings:e,arguments:t,
captured:n,versions:o}){let a=(i,l,c)=>c.length>0&&s("section",{},s("h4",{},i),Ee(l,c)),r=o.map(([i,l,c])=>[i,l,[c,l&&c&&l!==c&&s("span",{class:"tag waiting"},"differs")]]);return s("div",{class:"columns"},a("Captured from the notebook",["Name","Kind","Size"],n),a("Versions",["Package","Notebook","Workers"],r),a("Arguments",null,t),a("Job",null,e))}function qe({rank:e,url:t},n){let o=t?s("img",{src:t,
alt:`Image from rank ${e}`}):fe("This image is too large to show. Make it smaller, or install Pillow here.");return s("figure",{},o,n&&s("figcaption",{class:"faint"},`Rank ${e}`))}var Qe=e=>[e.name,e.status,...e.cells];function Mt(e,t,n){let[o,a]=[e,t].map(r=>Number(r.replaceAll(",","").replace("inf","Infinity")||NaN));return!e||!t?+!e-+!t:isNaN(o)!==isNaN(a)?isNaN(o)?1:-1:n*(isNaN(o)?e.localeCompare(t,"en",{numeric:!0}):Math.sign(o-a)||0)}function Xe(e){let t=new Set,n={head:"",sign:1},o=new q(e,g),a=ye(p=>!t.has(p.index)),[r,i,l]=[s("h3"),s("span",{class:"faint facts"}),s(
"div",{class:"notices"})],[c,m,y]=[s("tr"),s("tbody"),s("div",{class:"plain"})],x=X("Stop",()=>o.ask("POST",e.parts.title.stop??"")),[b,u]=[I(),I()],h=J(l,p=>p.map(f=>se(f))),v=J(y,p=>p.map(f=>s("details",{},s("summary",{},f.title),U(f.text))));function E(p){let f=()=>{n={head:p,sign:n.head===p?-n.sign:1},w()};return s("th",{scope:"col"},s("button",{class:"link",title:`Sort by ${p}`,onclick:f},p))}
function O(p){let f=()=>{t[P.checked?"delete":"add"](p.index),a.draw()},P=s("input",{type:"checkbox",checked:!t.has(p.index),onchange:f}),N=s("th",{scope:"row",title:p.name},s("label",{},P,ae(p),p.name)),[d,T,M]=[s("td"),I(),s("tr")],j=J(d,oe);return{element:M,update(D){j(D.status);let W=T([...D.cells.keys()],String,()=>s("td"));W.forEach((G,B)=>Y(G,D.cells[B])),z(M,[N,d,...W])}}}function w(){let{
summary:p}=e.parts,f=p.heads.indexOf(n.head),P=b([...p.heads.entries()],String,([,M])=>E(M)),N=n.sign>0?"ascending":"descending";P.forEach((M,j)=>M.setAttribute("aria-sort",j===f?N:"none")),z(c,P);let d=[...p.rows];f>=0&&d.sort((M,j)=>Mt(Qe(M)[f],Qe(j)[f],n.sign));let T=u(d,M=>`${M.index} ${M.name}`,O);T.forEach((M,j)=>M.update(d[j])),z(m,T.map(M=>M.element))}function g(){let p=e.parts.title,f=o.doing(
"POST",p.stop??"");C(r,p.title),C(i,_(p.progress,f&&"Stopping\u2026",p.rule)),x.hidden=!p.stop||!e.reachable||f,h([...o.notices(),...e.parts.notices])}let k=s("header",{},s("div",{class:"title"},r,i,s("span",{class:"actions"},x))),$=s("div",{class:"wide",tabindex:0},s("table",{},s("thead",{},c),m));return{element:s("div",{class:"card comparison"},k,l,$,s("div",{class:"body"},y,a.element)),update(p){
g(),p.has("summary")&&w(),p.has("differences")&&v(e.parts.differences),p.has("charts")&&a.update(e.parts.charts)}}}var le=200,Ze=4*le,Ye=200;function Se([,e,t,n],o,a=""){let r=o&&s("span",{class:"who",title:`rank ${e}`},String(e)),i=s("span",{class:"text"},Me(n,a));return s("div",{class:t?"row stderr":"row"},r,i)}function et(e,t){let{nodes:n,id:o}=e.parts.head,a=`${e.address.path}/log`,r={start:0,total:0,lines:[]},[i,l,c,m,y,x]=[0,0,0,!1,!1,""],b,u=Array.from({length:n},(S,L)=>s("option",{value:L},`Rank ${L}`)),
h=s("option",{value:""},"All ranks"),v=s("select",{"aria-label":"Rank",hidden:n===1,onchange:V},h,u),E=s("input",{type:"search",placeholder:"Search","aria-label":"Search the log",oninput:V}),O=s("input",{type:"range","aria-label":"Place in the log",oninput:()=>ce({start:O.value})}),w=re("Follow",S=>S?he():l=r.total,!0),g=s("button",{hidden:!e.connection.download,onclick:be},"Download"),[k,$,p]=[s(
"span",{class:"faint count"}),s("div"),s("div")],f=s("div",{class:"log",tabindex:0,role:"region","aria-label":"Log"},$,p),P=s("div",{class:"bar"},v,E,k,O,w.element,g),N=I(),d=J(p,(S,L)=>S.map(([R,K])=>Se([0,R,!1,K],n>1,L))),T=(S,L)=>(v.value===""||S===Number(v.value))&&_e(L).toLowerCase().includes(E.value.toLowerCase());function M(S){b=S,m||j()}async function j(){for(m=!0;b;){let S=b;[b,x]=[void 0,
""],await S().catch(L=>x=xe(L))}m=!1,Z()}function D(S){if(e.reachable){let R={rank:v.value,search:E.value,count:String(le)};return e.connection.ask("GET",a,{...R,...S})}let L=e.parts.log.lines.filter(([,R,,K])=>T(R,K));return Promise.resolve({start:0,total:L.length,lines:L})}function W(S){let L=Se(S,n>1,E.value.toLowerCase()),R=()=>{E.value="",c++,ce({line:String(S[0])}),f.focus()};return E.value&&
e.reachable&&L.append(s("button",{onclick:R},"Show in place")),L}function G(S){[r,y]=[S,!0],z($,N(S.lines,([L,R])=>`${c} ${e.reachable} ${R} ${L}`,W)),Z()}function B(S){f.scrollTop=S,i=f.scrollTop}function he(){M(async()=>{let[S,L]=[c,await D({})];!w.pressed||S!==c||(G(L),B(f.scrollHeight))})}function V(){c++,w.press(!0)}function ce(S){w.pressed&&w.press(!1),M(async()=>{G(await D(S)),l=r.total;let L=$.
children[r.lines.findIndex(([R])=>String(R)===S.line)];$.querySelector(".found")?.classList.remove("found"),L?.classList.add("found"),B(L instanceof HTMLElement?L.offsetTop-f.clientHeight/2:0)})}async function ge(S){let L=S?Math.max(r.start-le,0):r.start+r.lines.length,R=await D({start:String(L),count:String(S?r.start-L:le)}),K=S?$.firstElementChild:$.lastElementChild;if(b||!K)return;let $e=K.offsetTop-
f.scrollTop,we=S?[...R.lines,...r.lines].slice(0,Ze):[...r.lines,...R.lines].slice(-Ze);G({total:R.total,lines:we,start:S?L:L+R.lines.length-we.length}),B(K.offsetTop-$e)}function Z(){let L=r.start+r.lines.length>=r.total?e.parts.log.bars.filter(([we,ct])=>T(we,ct)):[];d(L,E.value.toLowerCase());let R=y?E.value?"No line matches.":"Nothing has been printed.":"Loading\u2026";f.dataset.empty=r.lines.
length+L.length?"":R;let K=!w.pressed&&r.total>l?`; paused, ${Q(r.total-l)} new`:"",$e=`${de(r.total,"line")}${E.value?" found":""}${K}`;C(k,x||(e.reachable?$e:"The last lines only; job.logs() has all")),O.hidden=r.total<=le,O.max=String(r.total-le),b||(O.value=String(r.start)),w.element.hidden=e.parts.head.finished&&w.pressed}async function be(){let S=`${o}${v.value&&`-rank-${v.value}`}.log`;await t.
attempt(e.connection.download?.(`${a}.txt`,{rank:v.value},S)??Promise.resolve())}return f.addEventListener("scroll",()=>{if(!f.isConnected)return;let S=f.scrollHeight-f.scrollTop-f.clientHeight;S>24&&f.scrollTop<i&&w.pressed&&w.press(!1),i=f.scrollTop,!(w.pressed||m||!e.reachable)&&(f.scrollTop<Ye&&r.start>0?M(()=>ge(!0)):S<Ye&&r.start+r.lines.length<r.total&&M(()=>ge(!1)))}),{element:s("section",
{},P,f),choose(S){v.value=n>1?String(S):"",$.replaceChildren(),V()},update(S){S.has("shown")&&B(i),Z(),S.has("log")&&(w.pressed?he():b||M(async()=>{r={...r,total:(await D({count:"0"})).total}}))}}}var St=12,nt=e=>e.step===null?"":`step ${e.step.toLocaleString("en")}`,tt=(e,t)=>_(`Rank ${t}`,e.phase,nt(e),e.host,e.devices,...e.usage);function $t(e,t){let n=s("span",{class:"phase"},ne(F(e.phase)),pe(e.phase));return[s("span",{class:"top"},s("b",{},`Rank ${t}`),n),s("span",{class:"faint"},_(nt(e),e.devices,e.host)||"\xA0"),s("span",{class:"faint"},_(...e.usage)||"\xA0")]}function ot(e,t){let n=e>
St,o=[],a=null,[r,i]=[s("span",{class:"counts"}),s("div",{class:"faint detail",hidden:!n})],l=x=>{a=x;let b=o.findIndex(h=>h.phase==="failed"),u=x??Math.max(b,0);H(i,tt(o[u],u))},c=Array.from({length:e},(x,b)=>s("button",{tabindex:b?-1:0,onclick:()=>t(b),onfocus:()=>l(b),onpointerenter:()=>l(b)})),m=ve(s("div",{class:n?"ranks small":"ranks",role:"group","aria-label":"Ranks"},c)),y=[];return{element:s(
"section",{},n&&s("div",{class:"bar"},s("h4",{},"Ranks"),r),m,i),update(x){o=x;let b=new Map;o.forEach((u,h)=>{b.set(u.phase,(b.get(u.phase)??0)+1);let v=n?u.phase:tt(u,h);y[h]!==v&&(y[h]=v,c[h].className=`tile ${F(u.phase)}`,c[h].title=`Rank ${h}: ${u.phase}. Show its log.`,H(c[h],n?[ne(F(u.phase)),String(h)]:$t(u,h)))}),H(r,[...b].map(([u,h])=>s("span",{class:`phase ${F(u)}`},ne(F(u)),`${h} ${u}`))),
l(a)}}}function Pt(e,t,n){let{path:o}=e.address,[a,r,i]=[s("span",{role:"status"}),s("h3"),s("span",{class:"faint facts"})],l=(k,$,p)=>s("button",{title:$,onclick:p},k),c=l("Stacks","Show where every rank is now",()=>n("Stacks")),m=l("Profile","Measure for a few seconds where the time goes",()=>n("Profile")),y=l("Detach","End the cell, and let the job carry on",()=>t.ask("POST",`${o}/detach`)),x=X("Stop",
()=>t.ask("POST",`${o}/stop`)),[b,u,h]=[s("div"),s("span"),s("span")],v=s("div",{class:"progress",role:"progressbar","aria-label":"Steps done"},b),E=s("div",{class:"pace"},u,h),O=s("span",{class:"actions"},c,m,y,x),w=s("header",{},s("div",{class:"title"},a,r,i,O),v,E),g=J(a,oe);return{element:w,update(k){let $=t.doing("POST",`${o}/stop`),p=k.finished?k.status:e.problem?"unknown":$?"stopping":k.status;
g(p),w.className=F(p),C(r,k.name),C(i,_(...k.facts,k.elapsed)),x.hidden=!e.reachable||k.finished||$,y.hidden=x.hidden||!k.blocking,c.hidden=m.hidden=x.hidden||k.status!=="running";let f=(k.fraction??0)*100;v.hidden=k.fraction===null,v.setAttribute("aria-valuenow",String(Math.floor(f))),b.style.width=`${f}%`,C(u,e.pace==="loading"?"Reading its history\u2026":_(k.waiting,...k.pace)),C(h,v.hidden?"":
`${Math.floor(f)}%`),E.hidden=!u.textContent}}}function Tt(e,t){let{nodes:n}=e.parts.head,[o,a]=[ot(n,t),ye()],[r,i]=[s("div",{class:"images"}),s("div",{class:"log tail"})],l=s("section",{},s("div",{class:"bar"},s("h4",{},"Images")),r),c=s("section",{class:"value"}),[m,y,x]=[J(c,U),I(),I()];return{element:s("div",{},o.element,a.element,l,i,c),update(b){let{parts:u}=e;m(u.value),c.hidden=!u.value,b.
has("ranks")&&o.update(u.ranks),b.has("charts")&&a.update(u.charts);let h=Object.entries(u).filter(([w])=>w.startsWith("image ")),v=h.some(([,w])=>w.rank>0);z(r,y(h,([w])=>w,([,w])=>qe(w,v))),l.hidden=!h.length;let E=u.log.bars.map(([w,g],k)=>[-1-k,w,!1,g]),O=[...u.log.lines,...E].slice(u.charts.length?-5:-20);z(i,x(O,String,w=>Se(w,n>1))),i.hidden=!O.length}}}function me(e,t){let n=s("div",{class:"\
plain"}),o=J(n,t);return{element:n,update:()=>o(...e())}}function st(e){let{path:t}=e.address,{nodes:n}=e.parts.head,o,[a,r,i]=[!1,void 0,void 0],l=new q(e,()=>P(new Set(["actions"]))),c=d=>l.doing("POST",`${t}/${d}`),m=et(e,l),y={Failure:me(()=>{let{failures:d,head:T}=e.parts;return[d,T.retried,!!T.raises&&T.finished]},Fe),Overview:Tt(e,d=>{m.choose(d),$("Logs"),u.Logs.focus()}),Logs:m,Stacks:me(
()=>[e.parts.stacks,c("stacks")],Ge),Profile:me(()=>[r,c("profile")],Be),Source:me(()=>[i],Ke),Details:me(()=>[e.parts.details],Ue)},x=d=>s("button",{role:"tab","data-page":d,onclick:()=>$(d)},d),b=Object.keys(y),u=Object.fromEntries(b.map(d=>[d,x(d)])),h=Pt(e,l,d=>{g(d)}),v=s("div",{class:"notices"}),E=s("div",{class:"body",role:"tabpanel"}),O=ve(s("div",{role:"tablist"},Object.values(u)),d=>$(d.
dataset.page)),w=I();async function g(d){if($(d),!e.reachable)return;let T=await l.ask("POST",`${t}/${d.toLowerCase()}`);d==="Profile"&&(r=T??r),P(new Set(["actions"]))}async function k(){i=(await l.ask("GET",`${t}/source`))?.text,P(new Set(["actions"]))}function $(d){if("ranks"in e.parts){o=d;for(let T of b)u[T].setAttribute("aria-selected",String(T===d)),u[T].tabIndex=T===d?0:-1;u[d].hidden=!1,E.
setAttribute("aria-label",d),z(E,[y[d].element]),y[d].update(new Set([...Object.keys(e.parts),"shown"])),d==="Source"&&i===void 0&&k()}}function p(d){let T=d.kind==="stall"&&s("button",{onclick:()=>g("Stacks")},"Show stacks"),M=d.job&&X("Stop it",()=>l.ask("POST",`jobs/${d.job}/stop`));return se(d,T,e.reachable&&M)}function f(){let{head:d,notices:T=[]}=e.parts,j=[...l.notices(d.finished?"":`To wat\
ch the job again, run ${d.attach}.`),...T],D=w(j,W=>`${j.indexOf(W)} ${W.kind} ${W.job} ${e.reachable}`,p);D.forEach((W,G)=>C(W.children[1],j[G].text)),z(v,D)}function P(d){let{parts:T}=e;if(h.update(T.head),f(),O.hidden=E.hidden=!("ranks"in T),E.hidden)return;let M=T.head.status==="failed"&&!a&&T.failures.length>0;a||=M,u.Failure.hidden=!a&&!(T.head.retried&&T.failures.length),C(u.Failure,a?"Fail\
ure":"Attempts"),u.Stacks.hidden=!T.stacks.length&&o!=="Stacks",u.Profile.hidden=!r&&o!=="Profile",u.Source.hidden=!e.reachable&&o!=="Source",M||!o?$(M?"Failure":"Overview"):[...d].some(j=>j!=="head")&&y[o].update(d)}let N=`--digits: ${String(n-1).length}ch`;return{element:s("div",{class:"card job",style:N},h.element,v,O,E),update:P}}function rt(e){let t=Math.max(Math.floor(e),0),[n,o]=[Math.floor(t/60),Math.floor(t/3600)];return o?o<48?`${o} h ${n%60} min`:`${Math.floor(o/24)} d`:n?`${n} min`:`${t} s`}var at=e=>e.replace(/(?<![·,]) /g,"\xA0"),Et=e=>({path:`${e.kind==="sweep"?"sweeps":"jobs"}/${e.id}`,query:{}});function Lt(e,t,n){let o=t.filter(r=>r.ended===null),a=["failed","cancelled"].find(r=>r in n)??"succeeded";return{...t[0],
id:e,kind:"sweep",name:e.replace(/-[0-9a-f]+$/,""),status:o.length?"running":a,holds:`${o.length?`${o.length} \xD7 `:"each "}${t[0].holds}`,progress:Object.entries(n).map(([r,i])=>`${Q(i)} ${r}`).join(", "),created:Math.min(...t.map(r=>r.created)),ended:o.length?null:Math.max(...t.map(r=>r.ended??0))}}function jt({rows:e,sweeps:t}){let n=new Set(e.map(a=>a.id)),o=new Map;for(let a of e){let r=a.sweep??
(a.session&&n.has(a.session)?a.session:a.id);o.set(r,[...o.get(r)??[],a])}return[...o].map(([a,r])=>({row:r.find(i=>i.id===a)??Lt(a,r,t[a]),members:r.filter(i=>i.id!==a)}))}function je(e,t){let[n,o]=[new Set,new Set],a=new q(e,E),i=s("input",{type:"search",placeholder:"Filter","aria-label":"Filter the jobs",oninput:()=>e.narrow({search:i.value})}),l=s("button",{class:"more",onclick:()=>e.narrow({most:String(
2*e.parts.rows.length)})}),c=s("button",{onclick:()=>t.open({path:"comparison",query:{jobs:[...n].join()}},de(n.size,"job"))}),[m,y,x]=[s("span",{class:"faint facts"}),s("div",{class:"notices"}),s("ul")],b=J(y,w=>w.map(g=>se(g))),u=I();function h(w,g){w.delete(g)||w.add(g),E()}function v(w){let{id:g,kind:k}=w,$=Et(w),p=s("input",{type:"checkbox","aria-label":`Compare ${w.name}`,onchange:()=>h(n,g)}),
f=s("button",{class:"link name",title:w.name,onclick:()=>t.open($,w.name)},w.name),[P,N,d]=[s("span",{class:"state"}),s("span",{class:"faint facts"}),s("span",{class:"news"})],T=s("button",{onclick:()=>h(o,g)}),j=s("button",{title:"Go to the cell that started it",onclick:()=>a.attempt(t.reveal?.(g)??Promise.resolve())},"Cell"),D=X("Stop",()=>a.ask("POST",`${$.path}/stop`)),W=X("Delete",()=>a.ask("\
DELETE",$.path)),G=s("span",{class:"row-actions"},T,j,D,W),B=s("li",{"data-kind":k},s("span",{class:"tick"},k==="job"&&p),f,P,N,d,G),he=J(P,oe);return{element:B,update({row:V,members:ce},ge){let Z=a.doing("DELETE",$.path)?"deleting":a.doing("POST",`${$.path}/stop`)&&"stopping",be=Date.now()/1e3,S=rt((V.ended??be)-V.created),L=V.ended===null?`for ${S}`:_(`took ${S}`,`${rt(be-V.ended)} ago`);he(Z||(e.
problem&&V.ended===null?"unknown":V.status)),Y(N,at(_(k!=="job"&&k,V.backend,V.holds,L))),Y(d,at(V.progress)),C(T,de(ce.length,k==="sweep"?"trial":"cell")),T.setAttribute("aria-expanded",String(o.has(g))),B.classList.toggle("nested",ge),p.checked=n.has(g),f.disabled=!e.reachable,T.hidden=!ce.length,j.hidden=!t.reveal||k!=="job"||V.sweep!==null,D.hidden=!e.reachable||!!Z||V.ended!==null,W.hidden=!e.
reachable||!!Z||V.ended===null}}}function E(){let{rows:w,counts:{found:g,active:k}}=e.parts;if(!i.value)for(let P of n)w.length===g&&!w.some(N=>N.id===P)&&n.delete(P);let $=jt(e.parts).flatMap(P=>[{entry:P,nested:!1},...(o.has(P.row.id)?P.members:[]).map(N=>({entry:{row:N,members:[]},nested:!0}))]),p=u($,({entry:P})=>P.row.id,({entry:P})=>v(P.row));p.forEach((P,N)=>P.update($[N].entry,$[N].nested)),
z(x,p.map(P=>P.element));let f=i.value?"Nothing matches.":"There are none yet.";C(m,g?`${Q(g)} in all \xB7 ${Q(k)} active`:f),C(l,`Show more of the other ${Q(g-w.length)}`),C(c,`Compare ${n.size}`),[l.hidden,c.hidden]=[g<=w.length,n.size<2],b([...a.notices(),...e.parts.notices])}let O=s("div",{class:"title"},s("h3",{},"Jobs"),m,s("span",{class:"actions"},c,i));return{element:s("div",{class:"card j\
obs"},s("header",{},O),y,x,l),update:E}}var it=`/* Colours come from the notebook's theme. Nothing is animated: that would take CPU from a local job. */

:host { display: block; flex: 1 1 auto; min-width: 0; }
* { box-sizing: border-box; }
[hidden] { display: none !important; }

.card, .below {
  --ink: var(--jp-ui-font-color1, var(--vscode-foreground, #1f2328));
  --paper: var(--jp-layout-color0, var(--vscode-editor-background, #fff));
  --faint: color-mix(in srgb, var(--ink) 68%, var(--paper));
  --rule: color-mix(in srgb, var(--ink) 15%, var(--paper));
  --wash: color-mix(in srgb, var(--ink) 4.5%, var(--paper));
  --accent: #3b82f6;
  --mono: var(--jp-code-font-family, ui-monospace, monospace);
  color: var(--ink);
}
.card {
  container-type: inline-size;
  margin: 4px 0;
  border: 1px solid var(--rule);
  border-radius: 10px;
  background: var(--paper);
  font: var(--jp-ui-font-size1, 13px) / 1.45 var(--jp-ui-font-family, system-ui, sans-serif);
  font-variant-numeric: tabular-nums;
  white-space: normal;
}

.running { --tone: #3b82f6; }
.done { --tone: #1fa463; }
.failed, .danger { --tone: #e5484d; }
.waiting { --tone: #d98a0b; }
.stopped { --tone: #858b94; }
.running, .done, .failed, .danger, .waiting, .stopped {
  --tone-ink: color-mix(in srgb, var(--tone) 70%, var(--ink));
  --tone-wash: color-mix(in srgb, var(--tone) 13%, var(--paper));
}
.faint { color: var(--faint); }
h3, h4, p, figure, pre { margin: 0; }
h3 { font-size: 1.2em; font-weight: 600; overflow-wrap: anywhere; }
h4 { font-size: 1em; font-weight: 600; }
b { font-weight: 600; }

/* Controls */
button, select, input { font: inherit; color: inherit; accent-color: var(--accent); }
button, select, input[type="search"] {
  padding: 3px 10px;
  border: 1px solid var(--rule);
  border-radius: 6px;
  background: var(--paper);
}
button { cursor: pointer; white-space: nowrap; }
button:hover { background: var(--wash); }
button[aria-pressed="true"] { border-color: var(--accent); background: color-mix(in srgb, var(--accent) 13%, var(--paper)); }
button[aria-pressed="true"]::before { content: "\u2713 " / ""; }
button.link { overflow: hidden; padding: 0; border: 0; border-radius: 2px; background: none; text-align: left; text-overflow: ellipsis; }
button.link:hover:enabled { text-decoration: underline; }
button:disabled { cursor: default; }
button.danger { color: var(--tone-ink); }
button.armed { border-color: #cd2f35; background: #cd2f35; color: #fff; }
:focus { outline: none; }
:focus-visible { outline: 2px solid var(--accent); outline-offset: 1px; }
label { display: inline-flex; align-items: center; gap: 6px; }
input[type="range"] { width: 90px; height: 14px; margin: 0; }
.icon { flex: none; width: 12px; height: 12px; fill: none; stroke: currentColor; stroke-width: 1.5; stroke-linecap: round; stroke-linejoin: round; }
.running-icon, .stopped-icon { fill: currentColor; }
.note-icon, .warning-icon, .waiting-icon { stroke-width: 1.2; }
.swatch { flex: none; width: 22px; height: 8px; stroke-width: 2.5; }
.badge, .phase { display: inline-flex; align-items: center; gap: 4px; color: var(--tone-ink); white-space: nowrap; }
.badge { padding: 2px 10px 2px 7px; border-radius: 99px; background: var(--tone-wash); font-size: 0.93em; font-weight: 600; vertical-align: middle; }
.tag { margin-right: 8px; padding: 1px 6px; border: 1px solid var(--tone, var(--rule)); border-radius: 4px; font-size: 0.88em; font-weight: 400; }
td .tag { margin-left: 8px; color: var(--tone-ink); }

/* Header */
header { padding: 12px 16px 8px; }
.title { display: flex; flex-wrap: wrap; align-items: center; gap: 4px 10px; min-height: 27px; }
.actions { display: flex; gap: 6px; margin-left: auto; }
.progress { height: 6px; margin-top: 10px; border-radius: 3px; background: var(--rule); overflow: hidden; }
.progress > div { height: 100%; border-radius: 3px; background: var(--tone); }
.pace { display: flex; justify-content: space-between; gap: 12px; margin-top: 5px; color: var(--faint); overflow-wrap: anywhere; }
.pace > :last-child { flex: none; }
.notice { display: flex; align-items: center; gap: 8px; margin: 0 16px 6px; padding: 6px 10px; border-radius: 6px; background: var(--tone-wash); }
.notice > .icon { width: 14px; height: 14px; color: var(--tone-ink); }
.notice > span { flex: 1; white-space: pre-wrap; overflow-wrap: anywhere; }
[role="tablist"] { display: flex; flex-wrap: wrap; gap: 0 4px; padding: 0 8px; border-bottom: 1px solid var(--rule); }
[role="tab"] { margin-bottom: -1px; padding: 6px 8px; border: 0; border-bottom: 2px solid transparent; border-radius: 0; background: none; color: var(--faint); }
[role="tab"][aria-selected="true"] { border-color: var(--accent); color: var(--ink); font-weight: 600; }
.body { padding: 0 16px 14px; }
.body section, .tail, .plain > * { margin-top: 12px; }
.bar { display: flex; flex-wrap: wrap; align-items: center; gap: 6px 12px; min-height: 26px; margin-bottom: 6px; }
.bar > h4, .bar > .count { margin-right: auto; }
.bar label { color: var(--faint); }

/* Ranks */
.ranks { display: grid; grid-template-columns: repeat(auto-fit, minmax(min(184px, 100%), 1fr)); gap: 8px; }
.tile { display: grid; align-content: start; gap: 1px; padding: 7px 10px; border-radius: 8px; text-align: left; }
.tile > .faint { font-size: 0.92em; white-space: normal; overflow-wrap: anywhere; }
.tile.failed { border-color: var(--tone); }
.top { display: flex; align-items: center; justify-content: space-between; gap: 7px; }
.top > .phase { font-size: 0.92em; }
.ranks.small { grid-template-columns: repeat(auto-fill, minmax(38px, 1fr)); gap: 2px; max-height: 300px; margin: -3px; padding: 3px; overflow-y: auto; }
.small .tile { display: flex; align-items: center; gap: 2px; padding: 2px 3px; border: 0; border-radius: 4px; background: var(--tone-wash); color: var(--tone-ink); font-size: 10px; }
.small .tile:hover { box-shadow: inset 0 0 0 1px var(--tone); }
.small .tile.failed { background: #cd2f35; color: #fff; font-weight: 600; }
.small .icon { width: 10px; height: 10px; }
.counts { display: flex; flex-wrap: wrap; gap: 12px; }
.detail { margin-top: 6px; overflow-wrap: anywhere; }

/* Charts */
.charts { display: grid; grid-template-columns: repeat(auto-fit, minmax(min(280px, 100%), 1fr)); gap: 8px 20px; }
.chart { position: relative; min-width: 0; }
.chart > svg { display: block; width: 100%; touch-action: pan-y; }
.chart figcaption { display: flex; align-items: baseline; gap: 8px; padding-right: 12px; white-space: nowrap; }
.chart figcaption > b { overflow: hidden; text-overflow: ellipsis; font-weight: 400; color: var(--faint); }
.chart .last { font-size: 1.15em; font-weight: 600; }
.chart button { margin-left: auto; padding: 0 7px; color: var(--faint); font-size: 0.88em; }
.chart text { fill: var(--faint); font-size: 10.5px; }
text.x { text-anchor: middle; }
text.y { text-anchor: end; }
.grid { stroke: var(--rule); opacity: 0.65; }
.axis { stroke: color-mix(in srgb, var(--ink) 35%, var(--paper)); }
.line { fill: none; stroke-width: 1.7; stroke-linejoin: round; }
.band { fill-opacity: 0.16; stroke-opacity: 0.38; stroke-linejoin: round; }
.dot { stroke: var(--paper); stroke-width: 1.5; }
.bad { stroke: #e5484d; stroke-width: 2; opacity: 0.4; }
.chart .bad-label { fill: #e5484d; stroke: var(--paper); stroke-width: 3; paint-order: stroke; font-weight: 700; }
.tip { position: absolute; top: 28px; z-index: 2; width: max-content; max-width: 100%; padding: 5px 9px; border: 1px solid var(--rule); border-radius: 6px; background: var(--paper); box-shadow: 0 3px 12px #0003; font-size: 0.92em; pointer-events: none; }
.tip > div, .legend > div, .legend span { display: flex; flex-wrap: wrap; align-items: center; gap: 0 6px; }
.legend > div { gap: 2px 14px; margin-bottom: 8px; font-size: 0.92em; }
.images { display: flex; flex-wrap: wrap; align-items: flex-end; gap: 10px; }
.images img { display: block; max-width: 100%; max-height: 420px; border-radius: 4px; background: #fff; }

/* Logs and tracebacks */
.log, pre { padding: 8px 10px; border-radius: 8px; background: var(--wash); font: 12px / 1.5 var(--mono); white-space: pre-wrap; overflow-wrap: anywhere; }
.log:not(.tail), pre { position: relative; max-height: 380px; overflow: auto; overflow-anchor: none; }
.log:not([data-empty=""], .tail)::after { content: attr(data-empty); color: var(--faint); }
.row { display: flex; flex-wrap: wrap; column-gap: 8px; min-height: 1.5em; }
.who { box-sizing: content-box; min-width: var(--digits); padding-right: 7px; border-right: 1px solid var(--rule); color: var(--faint); text-align: right; user-select: none; }
.stderr > .who { border-right: 1px dotted #d98a0b; }
.text { flex: 1 1 0; min-width: 0; }
.tail .text { display: -webkit-box; -webkit-box-orient: vertical; -webkit-line-clamp: 3; overflow: hidden; }
mark { border-radius: 2px; background: #ffd54a; color: #000; }
.row.found { background: color-mix(in srgb, #ffd54a 30%, transparent); }
.row > button { align-self: start; padding: 0 6px; font-size: 0.9em; opacity: 0; user-select: none; }
.row:hover > button, .row > button:focus { opacity: 1; }
.cause { padding: 8px 12px; border-left: 3px solid var(--tone); border-radius: 4px; background: var(--tone-wash); font-weight: 600; white-space: pre-wrap; overflow-wrap: anywhere; }
summary { cursor: pointer; overflow-wrap: anywhere; }
details > pre { margin-top: 6px; }

/* Tables */
table { width: 100%; border-collapse: collapse; }
th, td { padding: 4px 12px 4px 0; border-top: 1px solid var(--rule); text-align: left; }
thead th { border-top: 0; color: var(--faint); font-size: 0.92em; font-weight: 400; }
tbody th { font-weight: 600; }
.columns { display: grid; grid-template-columns: repeat(auto-fit, minmax(min(330px, 100%), 1fr)); gap: 0 28px; margin: 0; }
.columns h4 { margin-bottom: 4px; }
.columns td { vertical-align: top; }
.columns td:last-child { overflow-wrap: anywhere; }
.wide { padding: 0 16px 8px; overflow-x: auto; }
.wide th, .wide td { padding: 5px 16px 5px 0; white-space: nowrap; }
.wide tbody th { max-width: 40cqw; overflow: hidden; text-overflow: ellipsis; }
.wide td { max-width: 40cqw; overflow: hidden; text-overflow: ellipsis; }
.wide th .link { max-width: 30cqw; color: inherit; vertical-align: bottom; }
th[aria-sort="ascending"]::after { content: " \u2191"; }
th[aria-sort="descending"]::after { content: " \u2193"; }
.share { display: block; padding: 0 6px; border-radius: 3px; background: linear-gradient(90deg, color-mix(in srgb, var(--accent) 30%, var(--paper)) var(--share), var(--wash) 0); }

/* The list of jobs */
.jobs ul { max-height: 480px; margin: 0; padding: 0; overflow-y: auto; list-style: none; }
.jobs li { display: grid; grid-template-columns: 14px minmax(0, 3fr) 104px minmax(0, 6fr) minmax(0, 5fr) 150px; align-items: center; gap: 2px 8px; padding: 5px 16px; border-top: 1px solid var(--rule); }
.jobs li.nested { background: var(--wash); box-shadow: inset 3px 0 var(--rule); }
.jobs li > .facts, .news { overflow: hidden; text-overflow: ellipsis; white-space: nowrap; }
.jobs .name { justify-self: start; max-width: 100%; font-weight: 600; }
.tick, .tick input { display: flex; margin: 0; }
.row-actions { display: flex; justify-content: end; gap: 6px; }
.row-actions button { padding: 1px 9px; }
button[aria-expanded]::before { content: "\u25B8 " / ""; }
button[aria-expanded="true"]::before { content: "\u25BE " / ""; }
.more { margin: 8px 16px; }
.below > button { margin: 6px 0 2px; font: var(--jp-ui-font-size1, 13px) var(--jp-ui-font-family, sans-serif); }
.waiting-for { padding: 12px 16px; color: var(--faint); }

/* A view that has a whole tab, or the sidebar, to itself */
.tab > .card, .sidebar > .card { margin: 0; border: 0; border-radius: 0; }
.tab .log:not(.tail), .tab pre { max-height: max(380px, 100vh - 330px); }
.sidebar > .card { --paper: var(--jp-layout-color1); }
.sidebar .jobs ul { max-height: none; }

@container (max-width: 720px) {
  .jobs li { grid-template-columns: 14px minmax(0, 1fr) auto; padding: 8px 10px; }
  .jobs li > .facts, .news, .row-actions { grid-column: 2 / -1; white-space: normal; overflow-wrap: anywhere; font-size: 0.92em; }
  .news:empty { display: none; }
  .row-actions { justify-content: start; }
  .jobs .actions { flex: 1 0 100%; }
  .jobs .actions input { flex: 1; min-width: 0; }
}
@container (max-width: 480px) {
  header { padding-inline: 10px; }
  .body, .wide { padding-inline: 10px; }
  .notice { flex-wrap: wrap; margin-inline: 10px; }
  .notice > span { flex-basis: 80%; }
  .bar input[type="search"] { flex: 1; min-width: 0; }
}
@media (forced-colors: active) {
  .progress > div { background: Highlight; }
}
`;function Nt(e){let t=s("div",{class:"below"}),n,a=je(e,{open:(r,i)=>{n?.();let l=new te(e.connection,r),c=Ce(l);n=()=>{l.dispose(),c.dispose(),H(t)},H(t,s("button",{onclick:n},`Close ${i}`),c.element)}});return{...a,element:s("div",{},a.element,t),dispose:()=>n?.()}}function Ot(e,t){let{path:n}=e.address;return n.startsWith("jobs/")?st(e):n!=="jobs"?Xe(e):t?je(e,t):Nt(e)}function At(e){let t=e.getSelection?.()??
getSelection();return!!(t&&!t.isCollapsed&&e.contains(t.anchorNode))}function Ce(e,t,n=""){let o=s("div",{class:"jt-live"}),[a,r]=[o.attachShadow({mode:"open"}),s("div",{class:n})];a.append(s("style",{},it),r);let i=new Set(Object.keys(e.parts)),l,c=!0,m=()=>c&&!document.hidden;function y(){if(!l&&!Object.keys(e.parts).length){H(r,s("p",{class:"card waiting-for"},e.problem||"Loading\u2026"));return}
if(!l)H(r,(l=Ot(e,t)).element);else if(!m()&&e.pace!=="over"&&!e.problem)return;let v=At(a)?["head","title"].filter(E=>i.has(E)):[...i];for(let E of v)i.delete(E);l.update(new Set(v))}let x=v=>{for(let E of v)i.add(E);y()},b=()=>i.size&&y(),u=()=>{e.setSeen(m()),b()},h=new IntersectionObserver(v=>{c=v[v.length-1].isIntersecting,u()});return h.observe(o),document.addEventListener("visibilitychange",
u),document.addEventListener("selectionchange",b),o.addEventListener("keydown",v=>{v.ctrlKey||v.metaKey||v.altKey||v.shiftKey&&v.key==="Enter"||v.stopPropagation()}),e.listeners.add(x),y(),{element:o,dispose(){e.listeners.delete(x),document.removeEventListener("visibilitychange",u),document.removeEventListener("selectionchange",b),h.disconnect(),l?.dispose?.()}}}var Rt=45e3,lt="The kernel no longer answers.",Ne=class{constructor(t){this.model=t;this.settings=t.get("settings"),this.watch=new te(this,this.settings.address,!0),this.receive({update:this.settings.first}),t.on("msg:custom",n=>this.receive(n)),t.on("comm:close",()=>this.lose()),this.kernel?.statusChanged?.connect((n,o)=>/restarting|dead/.test(o)&&this.lose()),this.kernel?.disposed?.connect(()=>this.
lose())}model;watch;settings;waiting=new Map;silence;get kernel(){return this.model.widget_manager?.kernel}get hasControl(){return!!(this.settings.control&&this.kernel?.sendControlMessage)}get reachable(){return this.hasControl||!this.watch.parts.head?.blocking}ask(t,n,o={}){let a=String(Math.random());return new Promise((r,i)=>{this.waiting.set(a,({answer:l,error:c})=>c?i(new Error(c)):r(l)),this.
send({number:a,method:t,path:n,query:o})})}send(t){let[n,o]=[this.kernel,{...t,panel:this.settings.panel}];if(!n||!this.hasControl)return this.model.send(o);let r={channel:"control",header:{msg_id:`${this.settings.panel}-${Math.random()}`,msg_type:this.settings.control,session:n.clientId,username:n.username,date:new Date().toISOString(),version:"5.3"},parent_header:{},metadata:{},content:o,buffers:[]};
n.sendControlMessage?.(r)}receive(t){t.number?(this.waiting.get(t.number)?.(t),this.waiting.delete(t.number)):t.update&&(clearTimeout(this.silence),t.update.pace!=="over"&&!t.silent&&(this.silence=window.setTimeout(()=>this.lose(),Rt)),this.watch.polling||this.watch.take(t.update))}lose(){for(let t of this.waiting.values())t({error:lt});this.waiting.clear(),this.watch.fail(lt)}},In=()=>{let e;return{
initialize({model:t}){e=new Ne(t)},render({el:t}){e.send({});let n=Ce(e.watch);return t.append(n.element),()=>n.dispose()}}};export{In as default};
